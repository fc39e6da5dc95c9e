import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { CHECKOUT } from '../support/command.ts';
import { httpBroker } from '../support/http.ts';

const run = promisify(execFile);
const env = { ...process.env, no_proxy: '127.0.0.1' };

test.concurrent('the curl commands of the manual work', async ({ onTestFinished }) => {
  const site = await httpBroker();
  onTestFinished(() => site.close());
  const page = await readFile(`${CHECKOUT}/docs/http.md`, 'utf8');
  const outputs = [];
  for (const [, sample] of page.matchAll(/```sh\n(.*?)```/gs)) {
    const script = sample.replaceAll(':8120', `:${site.broker.httpPort}`);
    // A stream has no end of its own.
    const finite = script.includes('/events') ? `exec 3< <(exec ${script}); head -n 9 <&3; kill $!` : script;
    outputs.push((await run('bash', ['-ec', finite], { env })).stdout);
  }
  expect(outputs).toEqual([
    expect.stringMatching(/^{"results":\[.*"offset":0.*"offset":1}]}$/),
    expect.stringMatching(
      /"value":{"id":7,"total":19.5}.*{"results":\[{"ok":true}]}{"topics":\["orders"]}$/s,
    ),
    expect.stringMatching(/^event: start\n.*"total":19.5.*"valueBase64":"AP8="}\n$/s),
    expect.stringMatching(/"executed":false.*"replayed":1.*"executed":true/),
  ]);
});

test.concurrent('the Python example publishes, consumes and follows', async ({ onTestFinished }) => {
  const site = await httpBroker();
  onTestFinished(() => site.close());
  const url = `http://127.0.0.1:${site.broker.httpPort}`;
  const { stdout } = await run('python3', ['-I', '-S', `${CHECKOUT}/examples/http_client.py`, url], { env });
  const payment = "{'id': 9223372036854775807, 'total': 19.5}";
  expect(stdout).toBe(`received ${payment}\nreceived b'\\x00\\xff'\nfollowed ${payment}\n`);
  await site.group('ledger', 'leave');
  expect((await site.call('GET', '/v1/groups/ledger')).body.lag).toBe(0);
});
