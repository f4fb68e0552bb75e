import re


def test_the_demo_runs_a_real_log_through_its_own_broker_with_a_swap(willbuy, real_data):
    elsewhere = {"brokers": "127.0.0.1:1", "topic_prefix": "theirs-"}
    said = willbuy("demo", "--data", real_data / "electronics", "--exit", **elsewhere).stdout
    by_v1, by_v2 = re.search(r"([\d,]+) by v1, ([\d,]+) by v2", said).groups()
    assert int(by_v1.replace(",", "")) + int(by_v2.replace(",", "")) == 21_417
    assert float(re.search(r"AUC +(\S+)", said)[1]) > 0.78
    assert not willbuy.settings.home_path.exists()
