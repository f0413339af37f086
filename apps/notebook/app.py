from mlyard import generator, spec

gpus = generator.option("gpus", 0, "GPUs for the notebook")
pool = generator.option("pool", "t4", "The pool of those GPUs")
memory = generator.option("memory", "2Gi", "The notebook's memory")

tensorflow = spec.Build(build="docker", args={"TENSORFLOW": "tensorflow[and-cuda]==2.22.0"} if gpus else {})
lab = spec.Service(
    image=tensorflow,
    command=("jupyter", "lab", "--ip=0.0.0.0", "--no-browser"),
    work_dir="/mnt/workspace",
    memory=memory,
    gpus=gpus,
    pool=pool if gpus else None,
    ports={"http": 8888},
    endpoints={
        "http": spec.Endpoint(title="JupyterLab", url="http://{address}/lab", token="JUPYTER_TOKEN", default=True)
    },
    pod_patch={"spec": {"securityContext": {"fsGroup": 1000, "fsGroupChangePolicy": "OnRootMismatch"}}},
)
board = spec.Service(
    image=tensorflow,
    command=("tensorboard", "--logdir=/mnt/workspace/logs", "--bind_all"),
    ports={"http": 6006},
    endpoints={"http": spec.Endpoint(title="TensorBoard")},
)
generator.add(
    spec.App(
        name=generator.name(),
        version="1.0.0",
        description="JupyterLab and TensorBoard, with TensorFlow",
        workspace=True,
        services={"lab": lab, "tensorboard": board},
    )
)
