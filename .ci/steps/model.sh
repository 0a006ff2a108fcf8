# The protocol holds in its models, and breaks in each of their mutations.
make model
