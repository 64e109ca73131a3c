"""Few-shot learning with a kernel learner around a learned prior."""
