"""What the commands other than `serve` do on Kafka."""
