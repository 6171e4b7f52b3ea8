"""How it is computed: messages, one Gibbs update per conditional, the search and the driver."""
