"""`exactop tune`: a measured search among the choices that the recipes leave open."""
