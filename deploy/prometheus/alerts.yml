# Examples to start from. The thresholds suit a cluster whose groups should be level within minutes.
groups:
  - name: metaq
    rules:
      - alert: MetaqReplicaDown
        expr: up{job="metaq"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: MetaqBrokerNotWritable
        expr: max by (job, broker) (metaq_writable * on (job, instance) group_left (broker) metaq_info) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No replica of broker {{ $labels.broker }} takes messages."

      - alert: MetaqCopiesMissing
        expr: metaq_copies < metaq_replicas and on (job, instance) metaq_role{role="leader"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} leads with a replica out of sync."

      - alert: MetaqOnlyCopy
        expr: metaq_replicas == 1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} has no other replica, so its disk holds the only copy."

      - alert: MetaqLeaderFlapping
        expr: changes(metaq_epoch[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "The broker of {{ $labels.instance }} keeps changing its leader."

      - alert: MetaqZooKeeperLost
        expr: metaq_zookeeper_connected == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost ZooKeeper."

      - alert: MetaqDiskFull
        expr: metaq_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} takes no messages, since its disk is full."

      - alert: MetaqDiskFailed
        expr: metaq_disk_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is recovering from a disk error."

      - alert: MetaqDiskLow
        expr: metaq_disk_free_bytes / metaq_disk_size_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Less than a tenth of the disk of {{ $labels.instance }} is free."

      - alert: MetaqDamage
        expr: metaq_damaged_offsets > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has damaged messages that no replica has supplied yet."

      - alert: MetaqMessagesLost
        expr: metaq_lost_offsets > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost messages to damage."

      - alert: MetaqSlowAcknowledgements
        expr: histogram_quantile(0.99, rate(metaq_acknowledge_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the acknowledgements of {{ $labels.instance }} take more than half a second."

      - alert: MetaqRefusals
        expr: rate(metaq_refusals_total{code!~"NOT_LEADER|KEYS_MOVED"}[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests with {{ $labels.code }}."

      - alert: MetaqConnectionsNearLimit
        expr: metaq_connections / metaq_max_connections > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its limit on connections."

      - alert: MetaqDelaysLate
        expr: metaq_delayed_overdue_seconds > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} releases delayed messages over a minute late."

      - alert: MetaqCertificateExpiring
        expr: metaq_certificate_expiry_time_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."

      - alert: MetaqGroupLagging
        expr: max by (job, group, topic) (metaq_group_lag_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} is over five minutes behind in {{ $labels.topic }}."

      - alert: MetaqGroupWithoutMembers
        expr: sum by (job, group) (metaq_group_lag_messages) > 0 and max by (job, group) (metaq_group_members) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Messages wait for the group {{ $labels.group }}, which has no members."

      - alert: MetaqMessagesExpired
        expr: sum by (job, group, topic) (metaq_group_expired_messages) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention took messages of {{ $labels.topic }} before the group {{ $labels.group }} read them."

      - alert: MetaqLagUnknown
        expr: metaq_groups_known == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read the groups, so their alerts are blind."
