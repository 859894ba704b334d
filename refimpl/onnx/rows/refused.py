"""The ONNX ops that are out of scope, by reason."""

_KINDS = {
    "string ops": "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer",
    "sequences": "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength SequenceMap SplitToSequence",
    "optionals": "Optional OptionalGetElement OptionalHasElement",
    "image codecs": "ImageDecoder",
    "searches among boxes": "NonMaxSuppression",
}
REFUSED = {op_type: kind for kind, op_types in _KINDS.items() for op_type in op_types.split()}

TRAINING = "training is out of scope. Export the model in evaluation mode"
