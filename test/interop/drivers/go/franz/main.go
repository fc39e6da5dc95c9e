// Command franz drives franz-go, whose default assignor is cooperative.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"drivers/driver"
)

var codecs = map[string]kgo.CompressionCodec{
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	driver.Run(map[string]func(){
		"create": create, "produce": produce, "consume": consume, "transact": transact, "share": share,
	})
}

func create() {
	client := connect()
	defer client.Close()
	driver.Must(kadm.NewClient(client).CreateTopic(context.Background(), driver.Partitions(), -1, nil, driver.Topic))
}

func produce() {
	var options []kgo.Opt
	if codec, ok := codecs[os.Getenv("CODEC")]; ok {
		options = append(options, kgo.ProducerBatchCompression(codec))
	}
	client := connect(options...)
	defer client.Close()
	driver.SendInput(func(messages []driver.Message) error {
		var records []*kgo.Record
		for _, message := range messages {
			headers := []kgo.RecordHeader{{Key: "trace", Value: message.Trace}}
			records = append(records, &kgo.Record{Key: message.Key, Value: message.Value, Headers: headers})
		}
		return client.ProduceSync(context.Background(), records...).FirstErr()
	})
}

func consume() {
	options := []kgo.Opt{
		kgo.ConsumerGroup(driver.Topic),
		kgo.ConsumeTopics(driver.Topic),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			report("assigned", assigned)
		}),
		// This replaces the default callback, which commits.
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, revoked map[string][]int32) {
			driver.Check(client.CommitUncommittedOffsets(ctx))
			report("revoked", revoked)
		}),
	}
	if id := os.Getenv("INSTANCE_ID"); id != "" {
		options = append(options, kgo.InstanceID(id))
	}
	poll(connect(options...))
}

func transact() {
	client := connect(kgo.TransactionalID(driver.Topic))
	defer client.Close()
	driver.Check(client.BeginTransaction())
	driver.Check(client.ProduceSync(context.Background(), kgo.StringRecord("value")).FirstErr())
	driver.Check(client.EndTransaction(context.Background(), kgo.TryCommit))
}

func share() {
	poll(connect(kgo.ShareGroup(driver.Topic), kgo.ConsumeTopics(driver.Topic)))
}

func poll(client *kgo.Client) {
	defer client.Close()
	ctx := driver.UntilInputEnds()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		driver.Check(fetches.Err())
		for record := range fetches.RecordsAll() {
			message := driver.Message{Key: record.Key, Value: record.Value, Trace: record.Headers[0].Value}
			driver.ReportMessage(record.Partition, record.Offset, message)
		}
	}
}

func report(event string, partitions map[string][]int32) {
	for _, partition := range partitions[driver.Topic] {
		fmt.Println(event, partition)
	}
}

func connect(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(driver.Brokers()...), kgo.DefaultProduceTopic(driver.Topic))
	if tls := driver.TLS(); tls != nil {
		login := plain.Auth{User: os.Getenv("LOGIN"), Pass: os.Getenv("PASSWORD")}
		options = append(options, kgo.DialTLSConfig(tls), kgo.SASL(login.AsMechanism()))
	}
	return driver.Must(kgo.NewClient(options...))
}
