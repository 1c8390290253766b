"""A local Apache Kafka for the demo, the tests and users' own drills."""
