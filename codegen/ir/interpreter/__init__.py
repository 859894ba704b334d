"""A checking interpreter for the loop IR. It shares no arithmetic with the C helpers or the reference."""
