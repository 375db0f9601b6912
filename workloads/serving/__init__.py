"""From a request's arrival to a worker: clients that retry, a router, and queues."""
