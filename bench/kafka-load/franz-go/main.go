// Command franz-go produces or consumes one trial's messages. Its arguments are the command and
// a plan in JSON, as src/kafka-load/client.ts describes it, and it prints its result in JSON.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type plan struct {
	Bootstrap, Topic, Codec, PayloadFile string
	Count, WarmUpCount, PerSecond        int
	BatchBytes, FetchBytes               int32
	WindowBytes, Size, LingerMs          int
}

type result struct {
	Count     int     `json:"count"`
	Bytes     int     `json:"bytes"`
	PerSecond float64 `json:"perSecond"`
	P99Ms     float64 `json:"p99Ms"`
}

var codecs = map[string]kgo.CompressionCodec{"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression()}

func main() {
	log.SetFlags(0)
	var p plan
	check(json.Unmarshal([]byte(os.Args[2]), &p))
	command := map[string]func(plan) result{"produce": produce, "consume": consume}[os.Args[1]]
	check(json.NewEncoder(os.Stdout).Encode(command(p)))
}

func produce(p plan) result {
	file, err := os.ReadFile(p.PayloadFile)
	check(err)
	payloads := bytes.Split(file, []byte("\n"))
	client := connect(p,
		kgo.DefaultProduceTopic(p.Topic),
		kgo.ProducerBatchCompression(codecs[p.Codec]),
		kgo.ProducerBatchMaxBytes(p.BatchBytes),
		kgo.MaxBufferedRecords(p.WindowBytes/p.Size),
		kgo.ProducerLinger(time.Duration(p.LingerMs)*time.Millisecond),
	)
	defer client.Close()
	ctx := context.Background()

	// The first message connects and gets a producer id, before the clock starts.
	check(client.ProduceSync(ctx, &kgo.Record{Value: payloads[0]}).FirstErr())
	// The client calls these functions one at a time.
	acknowledged := 1
	var latencies []time.Duration
	count := func(_ *kgo.Record, err error) {
		check(err)
		acknowledged++
	}
	start := time.Now()
	for sequence := 1; sequence < p.Count; sequence++ {
		onAcknowledged := count
		if p.PerSecond > 0 {
			due := start.Add(time.Duration(sequence) * time.Second / time.Duration(p.PerSecond))
			time.Sleep(time.Until(due))
			if sequence >= p.WarmUpCount {
				onAcknowledged = func(record *kgo.Record, err error) {
					count(record, err)
					latencies = append(latencies, time.Since(due))
				}
			}
		}
		client.Produce(ctx, &kgo.Record{Value: payloads[sequence%len(payloads)]}, onAcknowledged)
	}
	check(client.Flush(ctx))

	sent := result{Count: acknowledged, PerSecond: float64(acknowledged-1) / time.Since(start).Seconds()}
	if len(latencies) > 0 {
		slices.Sort(latencies)
		sent.P99Ms = latencies[len(latencies)*99/100].Seconds() * 1000
	}
	return sent
}

// consume reads every partition without a group, and fails if an offset is skipped or repeated.
func consume(p plan) result {
	start := time.Now()
	client := connect(p, kgo.ConsumeTopics(p.Topic), kgo.FetchMaxPartitionBytes(p.FetchBytes))
	defer client.Close()
	var read result
	nextOffsets := map[int32]int64{}
	for read.Count < p.Count {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		fetches := client.PollFetches(ctx)
		cancel()
		if err := fetches.Err(); err != nil {
			log.Fatalf("Error: only %d of %d messages arrived: %v", read.Count, p.Count, err)
		}
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			next := nextOffsets[fetched.Partition]
			for _, record := range fetched.Records {
				if record.Offset != next {
					log.Fatalf("Error: partition %d gave offset %d in place of %d", record.Partition, record.Offset, next)
				}
				next++
				read.Count++
				read.Bytes += len(record.Value)
			}
			nextOffsets[fetched.Partition] = next
		})
	}
	read.PerSecond = float64(read.Count) / time.Since(start).Seconds()
	return read
}

func connect(p plan, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(p.Bootstrap, ",")...))...)
	check(err)
	return client
}

func check(err error) {
	if err != nil {
		log.Fatal("Error: ", err)
	}
}
