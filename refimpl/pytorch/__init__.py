"""PyTorch as a front end: functions, modules and task files become programs. Torch is imported on use."""
