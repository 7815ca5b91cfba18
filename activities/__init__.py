"""All of Bramka's I/O: the activities, and below them models, toolkits and the store."""
