"""A loopback proxy that saves the requests passing through it as a workload."""
