"""From scheduled stages to loops that are ready to print. `codegen.pipeline` lists the passes in order."""
