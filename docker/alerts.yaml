# Prometheus alert rules: one for each problem that `willbuy status` names. That command gives the
# cause and the remedy, and docs/runbook.md has a row for each code.
#
# "critical" means that scores stop or are wrong now. The workers have already waited to be sure, so
# the rules wait only for what a restart or a short outage brings about.
groups:
  - name: willbuy
    rules:
      - alert: WillbuyKafkaUnreachable
        expr: max by (job, code) (willbuy_problem{code="kafka_unreachable"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Kafka cannot be reached."}
      - alert: WillbuyNoWorker
        expr: absent(up{job="willbuy"} == 1)
        for: 1m
        labels: {severity: critical, code: no_worker}
        annotations: {summary: "No worker answers."}
      - alert: WillbuyWorkerStalled
        expr: max by (job, code) (willbuy_problem{code="worker_stalled"}) == 1
        labels: {severity: critical}
        annotations: {summary: "A worker makes no progress."}
      - alert: WillbuyWorkerWaiting
        expr: max by (job, code) (willbuy_problem{code="worker_waiting"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Records wait for the schema registry."}
      - alert: WillbuyClockRefused
        expr: max by (job, code) (willbuy_problem{code="clock_refused"}) == 1
        labels: {severity: warning}
        annotations: {summary: "Kafka refuses a worker's clock."}
      - alert: WillbuyArchiveFailing
        expr: max by (job, code) (willbuy_problem{code="archive_failing"}) == 1
        labels: {severity: warning}
        annotations: {summary: "The session log cannot be archived."}
      - alert: WillbuySummaryUnwritten
        expr: max by (job, code) (willbuy_problem{code="summary_unwritten"}) == 1
        labels: {severity: warning}
        annotations: {summary: "A worker cannot write to the home."}
      - alert: WillbuyTopicMissing
        expr: max by (job, code) (willbuy_problem{code="topic_missing"}) == 1
        labels: {severity: critical}
        annotations: {summary: "An input topic does not exist."}
      - alert: WillbuyPartitionOffline
        expr: max by (job, code) (willbuy_problem{code="partition_offline"}) == 1
        labels: {severity: critical}
        annotations: {summary: "An input partition's leader does not answer."}
      - alert: WillbuyPartitionUnowned
        expr: max by (job, code) (willbuy_problem{code="partition_unowned"}) == 1
        labels: {severity: critical}
        annotations: {summary: "No worker has taken an input partition."}
      - alert: WillbuyPartitionUnread
        expr: max by (job, code) (willbuy_problem{code="partition_unread"}) == 1
        labels: {severity: critical}
        annotations: {summary: "An input partition's records are not read."}
      - alert: WillbuyOpenTransaction
        expr: max by (job, code) (willbuy_problem{code="open_transaction"}) == 1
        labels: {severity: critical}
        annotations: {summary: "An open transaction holds an input partition."}
      - alert: WillbuyReplayInterrupted
        expr: max by (job, code) (willbuy_problem{code="replay_interrupted"}) == 1
        labels: {severity: critical}
        annotations: {summary: "A replay stopped halfway."}
      - alert: WillbuyWatermarkStuck
        expr: max by (job, code) (willbuy_problem{code="watermark_stuck"}) == 1
        labels: {severity: critical}
        annotations: {summary: "Events are read, and event time does not move."}
      - alert: WillbuyRecordsLost
        expr: max by (job, code) (willbuy_problem{code="records_lost"}) == 1
        labels: {severity: warning}
        annotations: {summary: "Kafka deleted records before they were read."}
      - alert: WillbuyNoEvents
        expr: max by (job, code) (willbuy_problem{code="no_events"}) == 1
        labels: {severity: critical}
        annotations: {summary: "Records are read, and none becomes a click."}
      - alert: WillbuyManyRejects
        expr: max by (job, code) (willbuy_problem{code="many_rejects"}) == 1
        labels: {severity: critical}
        annotations: {summary: "Over 5% of records are rejected."}
      - alert: WillbuyBuysStopped
        expr: max by (job, code) (willbuy_problem{code="buys_stopped"}) == 1
        labels: {severity: critical}
        annotations: {summary: "Buys have stopped."}
      - alert: WillbuyEventMixDeparts
        expr: max by (job, code) (willbuy_problem{code="event_mix_departs"}) == 1
        labels: {severity: warning}
        annotations: {summary: "The mix of events departs from the model's."}
      - alert: WillbuyBuyRateDeparts
        expr: max by (job, code) (willbuy_problem{code="buy_rate_departs"}) == 1
        labels: {severity: warning}
        annotations: {summary: "The predicted and the actual buy rate part."}
      - alert: WillbuyVersionsDiffer
        expr: max by (job, code) (willbuy_problem{code="versions_differ"}) == 1
        labels: {severity: warning}
        annotations: {summary: "Workers serve different versions."}
      - alert: WillbuyModelRefused
        expr: max by (job, code) (willbuy_problem{code="model_refused"}) == 1
        labels: {severity: warning}
        annotations: {summary: "The promoted model is not served."}
      - alert: WillbuyRetrainerFailing
        expr: max by (job, code) (willbuy_problem{code="retrainer_failing"}) == 1
        labels: {severity: warning}
        annotations: {summary: "The retrainer keeps failing."}
      - alert: WillbuyRetrainerStopped
        expr: max by (job, code) (willbuy_problem{code="retrainer_stopped"}) == 1
        labels: {severity: warning}
        annotations: {summary: "The retrainer has stopped."}
