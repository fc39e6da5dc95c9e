import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import http from 'node:http';
import https from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { startBroker } from '@metaq/server';
import { Ajv } from 'ajv';
import { expect } from 'vitest';
import { QUIET } from './quiet.ts';
import { freshRoot } from './zookeeper.ts';

export type HttpBroker = Awaited<ReturnType<typeof httpBroker>>;

/** A whole broker in this process. Its `settings` are read again by a reload. */
export async function httpBroker(given = {}, { ca, auth, start = startBroker } = {}) {
  const dataPath = await mkdtemp(join(tmpdir(), 'metaq-test-'));
  const settings = {
    topics: { '*': {} },
    ...given,
    system: { brokerId: 0, serverPort: 0, dashboardHttpPort: 0, dataPath, ...given.system },
    zookeeper: { 'zk.zkConnect': freshRoot(), 'zk.zkSessionTimeoutMs': 20_000, ...given.zookeeper },
  };
  const errors = [];
  const logger = { ...QUIET, error: (fields, message) => errors.push({ ...fields, message }) };
  let broker = await start(settings, { logger });
  let checkReply: Promise<ReturnType<typeof replyChecker>>;

  /** Resolves to the response, unread. A body that is text or bytes goes as it is. */
  async function open(method, path, body, options = {}) {
    const headers = { ...(body !== undefined && { 'content-type': 'application/json' }), ...options.headers };
    const target = { host: '127.0.0.1', port: broker.httpPort, method, path, agent: false };
    const request = (ca ? https : http).request({ ...target, ca, auth, ...options, headers });
    request.end(typeof body === 'object' && !Buffer.isBuffer(body) ? JSON.stringify(body) : body);
    const [response] = await once(request, 'response');
    request.on('error', () => {});
    return response;
  }

  async function exchange(...request) {
    const response = await open(...request);
    const { statusCode: status, headers } = response;
    const read = await text(response);
    return { status, headers, text: read, body: /json/.test(headers['content-type']) && JSON.parse(read) };
  }

  /** Every reply must be what /openapi.json says. */
  async function call(method, path, ...rest) {
    checkReply ??= exchange('GET', '/openapi.json').then(({ body }) => replyChecker(body));
    const check = await checkReply;
    const reply = await exchange(method, path, ...rest);
    check(method, path, reply);
    return reply;
  }

  return {
    ...{ settings, errors, open, call },
    options: { zookeeper: settings.zookeeper['zk.zkConnect'], logger: QUIET, sessionTimeoutMs: 20_000 },
    get broker() {
      return broker;
    },
    publish: (topic, messages) =>
      call('POST', `/v1/topics/${encodeURIComponent(topic)}/messages`, { messages }),
    group: (group, verb, body) => call('POST', `/v1/groups/${group}/${verb}`, body),
    /** Receives until it has `count` messages. */
    async take(group, count, wish) {
      const taken = [];
      while (taken.length < count) {
        const reply = await this.group(group, 'receive', {
          ...wish,
          maxMessages: Math.min(1000, count - taken.length),
        });
        expect(reply.body).toHaveProperty('messages');
        taken.push(...reply.body.messages);
      }
      return taken;
    },
    async follow(path, options) {
      const response = await open('GET', path, undefined, options);
      expect(response.statusCode).toBe(200);
      return eventsOf(response);
    },
    async restart() {
      await broker.close();
      broker = await start(settings, { logger });
    },
    async close() {
      await broker.close();
      await rm(dataPath, { recursive: true });
    },
  };
}

export const receiptsOf = (messages) => ({ receipts: messages.map(({ receipt }) => receipt) });
export const refusalOf = ({ status, body }) => `${status} ${body.error?.code}`;

function replyChecker({ paths, components }) {
  const ajv = new Ajv({ strict: false });
  const validators = new Map();
  return (method, url, { status, body }) => {
    const fits = (path) => new RegExp(`^${path.replace(/\{\w+\}/g, '[^/]+')}$`).test(url.split('?')[0]);
    const { responses } =
      Object.keys(paths)
        .filter(fits)
        .flatMap((path) => paths[path][method.toLowerCase()] ?? [])[0] ?? {};
    const schema = responses
      ? (responses[status] ?? responses.default).content?.['application/json']?.schema
      : status >= 400 && components.schemas.Failure;
    if (!body || !schema) return;
    if (!validators.has(schema)) validators.set(schema, ajv.compile({ ...schema, components }));
    const validate = validators.get(schema);
    validate(body);
    expect(validate.errors, `${method} ${url}`).toBeNull();
  };
}

/** Reads nothing until it is asked for events. */
function eventsOf(response) {
  response.on('error', () => {});
  let lines: AsyncIterator<string>;
  async function next() {
    lines ??= createInterface(response)[Symbol.asyncIterator]();
    const event = { event: 'message' };
    for (let line = await lines.next(); !line.done; line = await lines.next()) {
      const [, field, value] = /^(\w+): (.*)$/s.exec(line.value) ?? [];
      if (field) event[field] = field === 'data' ? JSON.parse(value) : value;
      else if (event.data) return event;
    }
  }
  return {
    next,
    async take(count) {
      const events = [];
      while (events.length < count) events.push(await next());
      return events;
    },
    close: () => response.destroy(),
  };
}
