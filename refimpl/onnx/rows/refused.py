"""The ONNX ops that are out of scope, by reason."""

_KINDS = {
    "string ops": "RegexFullMatch StringConcat StringNormalizer StringSplit",
    "sequences": "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength SequenceMap SplitToSequence",
    "optionals": "Optional",
    "image codecs": "ImageDecoder",
}
REFUSED = {op_type: kind for kind, op_types in _KINDS.items() for op_type in op_types.split()}
