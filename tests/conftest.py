def pytest_addoption(parser):
    parser.addoption("--real-api", action="store_true", help="Run the controller's tests on a real API server.")
