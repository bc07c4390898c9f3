"""Pretrained models that turn pictures, prompts and sounds into features."""
