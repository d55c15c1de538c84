"""Builds recipes, of one model or of several. A cascade is a Plan for each model, and the crops between them."""
