import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { formatProperties, type KafkaTool, kafkaTool } from '../support/apache-kafka.ts';
import { scratchFolder } from '../support/command.ts';
import { useCluster } from './target.ts';

const open = useCluster({ brokers: 2, replicas: 2 });
const secured = useCluster({ secure: true });

function run(tool: KafkaTool, line: string, input?: string, { connection } = open) {
  return kafkaTool(tool, ['--bootstrap-server', connection.BOOTSTRAP, ...line.split(' ')], { input });
}

function fileWith(content: string) {
  const file = join(scratchFolder(), 'input');
  writeFileSync(file, content);
  return file;
}

function linesOf(output: string) {
  return output.trim().split('\n');
}

/** Reads a table whose columns are separated by spaces. */
function rowsOf(table: string) {
  const [names, ...rows] = linesOf(table).map((line) => line.trim().split(/\s+/));
  return rows.map((row) => Object.fromEntries(names.map((name, index) => [name, row[index]])));
}

describe.concurrent("Kafka's tools", () => {
  test('topics creates, describes, grows, lists and deletes a topic', async () => {
    await run(
      'topics',
      '--create --topic made --partitions 3 --replication-factor 2 --config retention.ms=7200000',
    );
    await expect(run('topics', '--create --topic made')).rejects.toThrow('TopicExistsException');
    await run('topics', '--alter --topic made --partitions 5');
    const [topic, ...partitions] = linesOf(await run('topics', '--describe --topic made'));
    expect(topic).toMatch(/PartitionCount: 5\s+ReplicationFactor: 2\s+Configs: .*retention\.ms=7200000/);
    expect(partitions).toEqual(
      [0, 1, 2, 3, 4].map((partition) =>
        expect.stringMatching(
          `Partition: ${partition}\\s+Leader: \\d+\\s+Replicas: \\d+,\\d+\\s+Isr: \\d+,\\d+`,
        ),
      ),
    );
    expect(linesOf(await run('topics', '--list'))).toContain('made');
    await run('topics', '--delete --topic made');
    expect(linesOf(await run('topics', '--list'))).not.toContain('made');
  });

  test('configs changes and shows settings, and reports one that is refused', async () => {
    await run('topics', '--create --topic tuned');
    await run(
      'configs',
      '--topic tuned --alter --add-config retention.ms=7200000,retention.bytes=5000000000',
    );
    await run('configs', '--topic tuned --alter --delete-config retention.bytes');
    const shown = await run('configs', '--topic tuned --describe');
    expect(shown).toMatch(/^ +retention\.ms=7200000 /m);
    expect(shown).not.toContain('retention.bytes');
    await expect(
      run('configs', '--topic tuned --alter --add-config unclean.leader.election.enable=true'),
    ).rejects.toThrow(/InvalidConfigurationException.*unclean\.leader\.election\.enable/);
    expect(await run('configs', '--broker 0 --describe --all')).toContain('All configs for broker 0');
  });

  test('the console tools send and receive, and consumer-groups shows, resets and deletes their group', async () => {
    const messages = ['a\tone', 'b\ttwo', 'c\tthree'];
    await run('console-producer', '--topic console --reader-property parse.key=true', messages.join('\n'));
    const read = '--topic console --group readers --formatter-property print.key=true --max-messages';
    expect(linesOf(await run('console-consumer', `${read} 3 --from-beginning`)).sort()).toEqual(messages);

    const lag = async () =>
      rowsOf(
        await run('consumer-groups', '--describe --group readers').then((text) =>
          text.slice(text.indexOf('GROUP')),
        ),
      ).reduce((sum, row) => sum + Number(row.LAG), 0);
    expect(await lag()).toBe(0);
    expect(await run('consumer-groups', '--list --state')).toMatch(/^readers +Empty/m);
    await run('consumer-groups', '--reset-offsets --group readers --topic console --to-earliest --execute');
    expect(await lag()).toBe(3);
    expect(linesOf(await run('console-consumer', `${read} 3`)).sort()).toEqual(messages);
    await run('consumer-groups', '--delete --group readers');
    expect(linesOf(await run('consumer-groups', '--list'))).not.toContain('readers');
  });

  test('the performance tools send and receive every record', async () => {
    await run('topics', '--create --topic measured --partitions 4');
    const sent = await run(
      'producer-perf-test',
      '--topic measured --num-records 20000 --record-size 100 --throughput -1',
    );
    expect(linesOf(sent).at(-1)).toMatch(/^20000 records sent/);
    const received = await run('consumer-perf-test', '--topic measured --num-records 20000 --timeout 90000');
    const [names, figures] = linesOf(received).map((line) => line.split(', '));
    expect(figures[names.indexOf('data.consumed.in.nMsg')]).toBe('20000');
  });

  test('delete-records, get-offsets and log-dirs agree on a partition', async () => {
    await run('topics', '--create --topic trimmed --partitions 1');
    await run('console-producer', '--topic trimmed', 'a\nb\nc');
    const partitions = [{ topic: 'trimmed', partition: 0, offset: 2 }];
    await run('delete-records', `--offset-json-file ${fileWith(JSON.stringify({ version: 1, partitions }))}`);
    expect(await run('get-offsets', '--topic trimmed --time earliest')).toBe('trimmed:0:2\n');
    expect(await run('get-offsets', '--topic trimmed --time latest')).toBe('trimmed:0:3\n');
    expect(await run('log-dirs', '--describe --topic-list trimmed')).toMatch(
      /"partition":"trimmed-0","size":[1-9]/,
    );
  });

  test('they log in over TLS, and report a wrong password', async () => {
    const { CA_FILE, LOGIN, PASSWORD } = secured.connection;
    const create = (password: string) => {
      const properties = formatProperties({
        'security.protocol': 'SASL_SSL',
        'ssl.truststore.type': 'PEM',
        'ssl.truststore.location': CA_FILE,
        'sasl.mechanism': 'PLAIN',
        'sasl.jaas.config': `org.apache.kafka.common.security.plain.PlainLoginModule required username="${LOGIN}" password="${password}";`,
      });
      return run('topics', `--create --topic guarded --command-config ${fileWith(properties)}`, '', secured);
    };
    await expect(create('wrong')).rejects.toThrow('SaslAuthenticationException');
    expect(await create(PASSWORD)).toContain('Created topic guarded.');
  });
});
