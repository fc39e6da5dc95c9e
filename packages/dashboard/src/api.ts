/** Calls the HTTP routes of the broker that served the page. */
import type { Browsed, GroupReset, RedriveResult, TopicDescription } from '@metaq/admin';
import type { Outcome } from '@metaq/common/protocol';
import type {
  Destination,
  GroupDetail,
  LettersOverview,
  Overview,
  TopicGroups,
} from '@metaq/server/dashboard';

export interface MessageLocation {
  partition: string;
  offset: number;
}

export interface MessageSearch {
  partition?: string;
  from?: string;
  cursor?: string;
  key?: string;
  id?: string;
  /** The header filter has the form `name=value`. */
  header?: string;
  limit: number;
  searchMs?: number;
}

export interface ResetRequest {
  to: string;
  topic: string | undefined;
  partition: string | undefined;
}

/** This is longer than the broker keeps trying to store a message. */
const SEND_TIMEOUT_MS = 60_000;
const POLL_TIMEOUT_MS = 15_000;

export const api = {
  overview: (signal: AbortSignal): Promise<Overview> => poll('dashboard/overview', signal),
  group: (group: string, signal: AbortSignal): Promise<GroupDetail> =>
    poll(`dashboard/group?${queryOf({ group })}`, signal),
  letters: (group: string | undefined, signal: AbortSignal): Promise<LettersOverview> =>
    poll(`dashboard/${group === undefined ? 'dead-letters' : `group-letters?${queryOf({ group })}`}`, signal),
  topic: (topic: string, signal: AbortSignal): Promise<TopicDescription> =>
    poll(`v1/topics/${encodeURIComponent(topic)}`, signal),
  topicGroups: (topic: string, signal: AbortSignal): Promise<TopicGroups> =>
    poll(`dashboard/topic-groups?${queryOf({ topic })}`, signal),
  browse: (topic: string, search: MessageSearch, signal: AbortSignal): Promise<Browsed> =>
    call(`v1/topics/${encodeURIComponent(topic)}/messages?${queryOf({ ...search })}`, { signal }),
  redrive: (group: string, execute: boolean): Promise<RedriveResult> =>
    call(`v1/groups/${encodeURIComponent(group)}/redrive`, post(JSON.stringify({ execute }))),
  reset: (group: string, request: ResetRequest, execute: boolean): Promise<GroupReset> =>
    call(`v1/groups/${encodeURIComponent(group)}/reset`, post(JSON.stringify({ ...request, execute }))),
  destination: (topic: string): Promise<Destination> =>
    call(`dashboard/destination?${queryOf({ topic })}`, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) }),
  /** `message` is JSON already, since parsing it here would round large numbers. */
  async send(
    topic: string,
    message: string,
    idempotencyKey: string,
  ): Promise<MessageLocation & { isReplayed: boolean }> {
    const response = await request(`v1/topics/${encodeURIComponent(topic)}/messages`, {
      ...post(`{"messages":[${message}]}`, { 'idempotency-key': idempotencyKey }),
      signal: AbortSignal.timeout(SEND_TIMEOUT_MS),
    });
    const { results } = await response.json();
    return { ...results[0], isReplayed: response.headers.has('idempotent-replayed') };
  },
};

/** The broker, or a proxy in front of it, answered a request with an error status. */
export class ApiError extends Error {
  readonly status: number;
  /** Tells whether the message of a failed send may have been stored, if the broker said so. */
  readonly outcome: Outcome | undefined;

  constructor(status: number, message: string, outcome?: Outcome) {
    super(message);
    this.status = status;
    this.outcome = outcome;
  }
}

/** Tells whether an error means that the resource does not exist, or that the user may not see it. */
export function isRefusal(error: unknown): boolean {
  return error instanceof ApiError && [401, 403, 404].includes(error.status);
}

/** Builds a query string, and leaves out the fields that are empty. */
export function queryOf(fields: Record<string, string | number | undefined>): string {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined && value !== '');
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

function poll<T>(path: string, signal: AbortSignal): Promise<T> {
  return call(path, { signal: AbortSignal.any([signal, AbortSignal.timeout(POLL_TIMEOUT_MS)]) });
}

function post(body: string, headers?: Record<string, string>): RequestInit {
  return { method: 'POST', headers: { 'content-type': 'application/json', ...headers }, body };
}

async function call<T>(path: string, init: RequestInit): Promise<T> {
  return (await request(path, init)).json();
}

async function request(path: string, init: RequestInit): Promise<Response> {
  // Behind a proxy, the broker needs this header to tell the page from one of another site.
  const headers = { ...init.headers, 'metaq-same-origin': '1' };
  // The base URL is rebuilt because the document's own may contain a password, which `fetch` refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { ...init, headers }).catch(() => {
    throw new Error(`The broker at ${location.host} does not answer.`);
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => undefined);
  const { status } = response;
  const { message = `${location.host} answered with status ${status}.`, outcome } = failure?.error ?? {};
  throw new ApiError(status, message, outcome);
}
