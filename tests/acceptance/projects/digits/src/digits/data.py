from sklearn import datasets, model_selection


def split(test_share):
    images, labels = datasets.load_digits(return_X_y=True)
    return model_selection.train_test_split(images / 16, labels, test_size=test_share, random_state=0)
