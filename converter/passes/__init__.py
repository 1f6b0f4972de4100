"""Rewrites. Each rule is one identity; one driver applies them all."""
