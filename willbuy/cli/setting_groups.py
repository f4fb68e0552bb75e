"""The headings under which --help lists settings, and the sets that commands often use."""

from willbuy.schemas.input_settings import InputSettings

INPUT = InputSettings.__struct_fields__
HOME = ("home", "timeout", "carts")  # What a home holds is checked against the last two.
CONNECTION = (
    "brokers",
    "security_protocol",
    "sasl_mechanism",
    "sasl_username",
    "sasl_password",
    "ssl_cafile",
    "ssl_certfile",
    "ssl_keyfile",
)
TOPICS = ("topic_prefix", "clicks_topic", "buys_topic")
WORKER = ("state", "host", "token", "patience", "live", "holdout")
RETRAINING = ("window", "late_buys", "round_limit", "keep_versions")

HEADINGS = {
    "General settings": ("home", "timeout", "log_level"),
    "Worker settings": WORKER,
    "Retraining settings": RETRAINING,
    "Topic settings": (*TOPICS, "partitions", "start"),
    "Kafka connection settings": CONNECTION,
    "Input settings": INPUT,
}
"""Every command lists a setting that is under none of these, as one of "Other settings"."""
