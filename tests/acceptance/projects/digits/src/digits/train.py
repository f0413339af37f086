import json
from pathlib import Path

import hydra
import joblib
import rootutils

ROOT = rootutils.setup_root(__file__, indicator=".project-root")


@hydra.main(version_base="1.3", config_path=str(ROOT / "configs"), config_name="train")
def main(config):
    train_images, test_images, train_labels, test_labels = hydra.utils.instantiate(config.data)
    model = hydra.utils.instantiate(config.model).fit(train_images, train_labels)
    joblib.dump(model, ROOT / "logs/train/model.joblib")
    Path(config.report).write_text(json.dumps({"accuracy": model.score(test_images, test_labels)}))


if __name__ == "__main__":
    main()
