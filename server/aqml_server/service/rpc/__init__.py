"""The gRPC servicers and interceptors."""
