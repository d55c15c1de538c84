"""NonMaxSuppression on devices that need fixed shapes."""
