"""How often a kernel runs each access and what else it does, which is what findings are priced from."""
