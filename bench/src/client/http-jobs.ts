import { randomBytes } from 'node:crypto';
import { connect } from 'node:net';
import { type JobContext, type Readings, WARM_UP_SHARE } from './context.ts';

interface Target {
  host: string;
  port: number;
  request: Buffer;
}

/**
 * Repeats a request on one connection, each after the last reply, and resolves to how many were answered.
 * Node's own client would take as much of the machine as the broker does.
 */
function repeat({ host, port, request }: Target, untilMs: number): Promise<number> {
  return new Promise((resolve, reject) => {
    const socket = connect({ host, port, noDelay: true }).setEncoding('latin1');
    let answered = 0;
    let reply = '';
    socket.on('error', reject).on('close', () => reject(new Error('The broker closed a connection.')));
    socket.on('data', (chunk) => {
      reply += chunk;
      const headEnd = reply.indexOf('\r\n\r\n');
      if (headEnd < 0 || reply.length < headEnd + 4 + Number(/content-length: (\d+)/i.exec(reply)?.[1]))
        return;
      if (!reply.startsWith('HTTP/1.1 200')) return reject(new Error(reply.slice(0, 1000)));
      reply = '';
      answered++;
      if (performance.now() < untilMs) return void socket.write(request);
      resolve(answered);
      socket.destroy();
    });
    socket.write(request);
  });
}

/** Keeps `window` messages under way, in requests of `batch`. Each is a JSON object of `size` bytes. Gives `produced`. */
export async function publishOverHttp(
  { address, topic, tuning, seconds }: JobContext,
  { host, port, size }: { host: string; port: number; size: number },
): Promise<Readings> {
  const messages = Array.from({ length: tuning.batch }, (_, order) => {
    const room = size - JSON.stringify({ order, total: 19.5, note: '' }).length;
    return { value: { order, total: 19.5, note: randomBytes(room).toString('hex').slice(room) } };
  });
  const body = JSON.stringify({ messages });
  const head = [
    `POST /v1/topics/${topic}/messages HTTP/1.1`,
    `Host: ${host}:${port}`,
    'Content-Type: application/json',
    `Content-Length: ${body.length}`,
  ];
  const target = { host, port, request: Buffer.from([...head, '', body].join('\r\n')) };
  const sendFor = async (share: number): Promise<number> => {
    const untilMs = performance.now() + seconds * share * 1000;
    const callers = Array.from({ length: tuning.window / tuning.batch }, () => repeat(target, untilMs));
    return (await Promise.all(callers)).reduce((sum, answered) => sum + answered * tuning.batch, 0);
  };

  const warmUp = await sendFor(WARM_UP_SHARE);
  const startMs = performance.now();
  const count = await sendFor(1);
  const produced = (count * 1000) / (performance.now() - startMs);
  const { createAdmin } = await import('metaq');
  const { messages: stored } = await (await createAdmin({ zookeeper: address })).describeTopic(topic);
  if (stored !== warmUp + count)
    throw new Error(`${warmUp + count} messages were acknowledged, but ${stored} are stored.`);
  return { produced };
}
