"""Models. Only this package imports torch, and only once a model is needed."""
