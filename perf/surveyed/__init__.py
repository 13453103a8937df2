"""The shapes that survey.py draws."""
