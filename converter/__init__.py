"""Source model in, checked .tflite file out. pipeline.py is the way through."""
