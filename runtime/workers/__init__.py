"""Runs other runtimes in a child process, since they abort on some models."""
