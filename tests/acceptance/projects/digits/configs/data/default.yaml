_target_: digits.data.split
test_share: 0.25
