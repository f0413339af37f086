"""Reading and operating what is live, through the Kubernetes API."""
