# For `promtool test rules`. Each trouble begins after 20 minutes, and no alert may come before it.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="metaq", instance="a"}', values: 1x19 0x20 }
    alert_rule_test:
      - { alertname: MetaqReplicaDown, eval_time: 19m }
      - alertname: MetaqReplicaDown
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: critical }
            exp_annotations: { summary: "a does not answer scrapes." }

  - interval: 1m
    input_series:
      - { series: 'metaq_writable{job="metaq", instance="a"}', values: 1x19 0x20 }
      - { series: 'metaq_writable{job="metaq", instance="b"}', values: 0x40 }
      - { series: 'metaq_info{job="metaq", instance="a", broker="0"}', values: 1x40 }
      - { series: 'metaq_info{job="metaq", instance="b", broker="0"}', values: 1x40 }
    alert_rule_test:
      - { alertname: MetaqBrokerNotWritable, eval_time: 19m }
      - alertname: MetaqBrokerNotWritable
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, broker: "0", severity: critical }
            exp_annotations: { summary: "No replica of broker 0 takes messages." }

  - interval: 1m
    input_series:
      - { series: 'metaq_copies{job="metaq", instance="a"}', values: 2x19 1x20 }
      - { series: 'metaq_replicas{job="metaq", instance="a"}', values: 2x40 }
      - { series: 'metaq_role{job="metaq", instance="a", role="leader"}', values: 1x40 }
      - { series: 'metaq_copies{job="metaq", instance="b"}', values: 1x40 }
      - { series: 'metaq_replicas{job="metaq", instance="b"}', values: 2x40 }
      - { series: 'metaq_role{job="metaq", instance="b", role="leader"}', values: 0x40 }
    alert_rule_test:
      - { alertname: MetaqCopiesMissing, eval_time: 19m }
      - alertname: MetaqCopiesMissing
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "a leads with a replica out of sync." }

  - interval: 1m
    input_series:
      - { series: 'metaq_replicas{job="metaq", instance="a"}', values: 2x19 1x20 }
    alert_rule_test:
      - { alertname: MetaqOnlyCopy, eval_time: 19m }
      - alertname: MetaqOnlyCopy
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: info }
            exp_annotations: { summary: "a has no other replica, so its disk holds the only copy." }

  - interval: 1m
    input_series:
      - { series: 'metaq_epoch{job="metaq", instance="a"}', values: 1x9 2x9 2+1x20 }
    alert_rule_test:
      - { alertname: MetaqLeaderFlapping, eval_time: 19m }
      - alertname: MetaqLeaderFlapping
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "The broker of a keeps changing its leader." }

  - interval: 1m
    input_series:
      - { series: 'metaq_zookeeper_connected{job="metaq", instance="a"}', values: 1x9 0 1x8 0x20 }
    alert_rule_test:
      - { alertname: MetaqZooKeeperLost, eval_time: 19m }
      - alertname: MetaqZooKeeperLost
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "a has lost ZooKeeper." }

  - interval: 1m
    input_series:
      - { series: 'metaq_disk_full{job="metaq", instance="a"}', values: 0x19 1x20 }
    alert_rule_test:
      - { alertname: MetaqDiskFull, eval_time: 19m }
      - alertname: MetaqDiskFull
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: critical }
            exp_annotations: { summary: "a takes no messages, since its disk is full." }

  - interval: 1m
    input_series:
      - { series: 'metaq_disk_failed{job="metaq", instance="a"}', values: 0x19 1x20 }
    alert_rule_test:
      - { alertname: MetaqDiskFailed, eval_time: 19m }
      - alertname: MetaqDiskFailed
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: critical }
            exp_annotations: { summary: "a is recovering from a disk error." }

  - interval: 1m
    input_series:
      - { series: 'metaq_disk_free_bytes{job="metaq", instance="a"}', values: 11x19 9x20 }
      - { series: 'metaq_disk_size_bytes{job="metaq", instance="a"}', values: 100x40 }
    alert_rule_test:
      - { alertname: MetaqDiskLow, eval_time: 19m }
      - alertname: MetaqDiskLow
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "Less than a tenth of the disk of a is free." }

  - interval: 1m
    input_series:
      - { series: 'metaq_damaged_offsets{job="metaq", instance="a"}', values: 0x14 5x1 0x2 5x20 }
    alert_rule_test:
      - { alertname: MetaqDamage, eval_time: 19m }
      - alertname: MetaqDamage
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "a has damaged messages that no replica has supplied yet." }

  - interval: 1m
    input_series:
      - { series: 'metaq_lost_offsets{job="metaq", instance="a"}', values: 0x19 5x20 }
    alert_rule_test:
      - { alertname: MetaqMessagesLost, eval_time: 19m }
      - alertname: MetaqMessagesLost
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: critical }
            exp_annotations: { summary: "a has lost messages to damage." }

  - interval: 1m
    input_series:
      - {
          series: 'metaq_acknowledge_seconds_bucket{job="metaq", instance="a", le="0.5"}',
          values: 0+100x19 1990+90x20,
        }
      - { series: 'metaq_acknowledge_seconds_bucket{job="metaq", instance="a", le="1"}', values: 0+100x40 }
      - { series: 'metaq_acknowledge_seconds_bucket{job="metaq", instance="a", le="+Inf"}', values: 0+100x40 }
    alert_rule_test:
      - { alertname: MetaqSlowAcknowledgements, eval_time: 19m }
      - alertname: MetaqSlowAcknowledgements
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "Over 1% of the acknowledgements of a take more than half a second." }

  - interval: 1m
    input_series:
      - {
          series: 'metaq_refusals_total{job="metaq", instance="a", code="FORBIDDEN"}',
          values: 0x19 600+600x20,
        }
      - { series: 'metaq_refusals_total{job="metaq", instance="a", code="NOT_LEADER"}', values: 0+600x40 }
    alert_rule_test:
      - { alertname: MetaqRefusals, eval_time: 19m }
      - alertname: MetaqRefusals
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, code: FORBIDDEN, severity: warning }
            exp_annotations: { summary: "a keeps refusing requests with FORBIDDEN." }

  - interval: 1m
    input_series:
      - { series: 'metaq_connections{job="metaq", instance="a"}', values: 89x19 91x20 }
      - { series: 'metaq_max_connections{job="metaq", instance="a"}', values: 100x40 }
    alert_rule_test:
      - { alertname: MetaqConnectionsNearLimit, eval_time: 19m }
      - alertname: MetaqConnectionsNearLimit
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "a is near its limit on connections." }

  - interval: 1m
    input_series:
      - { series: 'metaq_delayed_overdue_seconds{job="metaq", instance="a"}', values: 1x19 90x20 }
    alert_rule_test:
      - { alertname: MetaqDelaysLate, eval_time: 19m }
      - alertname: MetaqDelaysLate
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "a releases delayed messages over a minute late." }

  - interval: 1m
    input_series:
      - { series: 'metaq_certificate_expiry_time_seconds{job="metaq", instance="a"}', values: 1210800x40 }
    alert_rule_test:
      - { alertname: MetaqCertificateExpiring, eval_time: 19m }
      - alertname: MetaqCertificateExpiring
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "The certificate of a expires within two weeks." }

  - interval: 1m
    input_series:
      - {
          series: 'metaq_group_lag_seconds{job="metaq", instance="a", group="g", topic="t"}',
          values: 1x19 400x20,
        }
      - { series: 'metaq_group_lag_seconds{job="metaq", instance="b", group="g", topic="t"}', values: 1x40 }
    alert_rule_test:
      - { alertname: MetaqGroupLagging, eval_time: 19m }
      - alertname: MetaqGroupLagging
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, group: g, topic: t, severity: warning }
            exp_annotations: { summary: "The group g is over five minutes behind in t." }

  - interval: 1m
    input_series:
      - {
          series: 'metaq_group_lag_messages{job="metaq", instance="a", group="g", topic="t"}',
          values: 0x19 7x20,
        }
      - { series: 'metaq_group_members{job="metaq", instance="a", group="g"}', values: 0x40 }
    alert_rule_test:
      - { alertname: MetaqGroupWithoutMembers, eval_time: 19m }
      - alertname: MetaqGroupWithoutMembers
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, group: g, severity: warning }
            exp_annotations: { summary: "Messages wait for the group g, which has no members." }

  - interval: 1m
    input_series:
      - {
          series: 'metaq_group_expired_messages{job="metaq", instance="a", group="g", topic="t"}',
          values: 0x19 7x20,
        }
    alert_rule_test:
      - { alertname: MetaqMessagesExpired, eval_time: 19m }
      - alertname: MetaqMessagesExpired
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, group: g, topic: t, severity: critical }
            exp_annotations: { summary: "Retention took messages of t before the group g read them." }

  - interval: 1m
    input_series:
      - { series: 'metaq_groups_known{job="metaq", instance="a"}', values: 1x19 0x20 }
    alert_rule_test:
      - { alertname: MetaqLagUnknown, eval_time: 19m }
      - alertname: MetaqLagUnknown
        eval_time: 39m
        exp_alerts:
          - exp_labels: { job: metaq, instance: a, severity: warning }
            exp_annotations: { summary: "a cannot read the groups, so their alerts are blind." }
