"""The one way to fit, its two optimisers, and the adaptations of the correction."""
