"""The .tflite format: what each builtin is, and the writer and reader."""
