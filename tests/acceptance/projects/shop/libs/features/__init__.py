def of_item(price, rating):
    return [price / 100, rating / 5]
