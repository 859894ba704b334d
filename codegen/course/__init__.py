"""The course of `exactop learn`. docs/course.md is its manual.

exercises, with their goals and templates ─► folders ─► an answer ─ marking ─► a mark, with one of the hints
"""
