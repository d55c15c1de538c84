"""The steps of a Plan. Each is a function from the results of earlier steps to a frozen value."""
