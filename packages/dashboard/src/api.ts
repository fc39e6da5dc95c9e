/** Calls to the broker that served the page. */
import type { Browsed, RedriveResult, TopicDescription } from '@metaq/admin';
import type { GroupDetail, Overview, TopicGroups } from '@metaq/server/dashboard';

export interface Sent {
  partition: string;
  /** Absent for a delayed message. */
  offset?: number;
}

export interface Search {
  partition?: string;
  from?: string;
  key?: string;
  limit: number;
}

const POLL_TIMEOUT_MS = 15_000;

export const api = {
  overview: (signal: AbortSignal): Promise<Overview> => poll('dashboard/overview', signal),
  group: (group: string, signal: AbortSignal): Promise<GroupDetail> =>
    poll(`dashboard/group?${queryOf({ group })}`, signal),
  topic: (topic: string, signal: AbortSignal): Promise<TopicDescription> =>
    poll(`v1/topics/${encodeURIComponent(topic)}`, signal),
  topicGroups: (topic: string, signal: AbortSignal): Promise<TopicGroups> =>
    poll(`dashboard/topic-groups?${queryOf({ topic })}`, signal),
  browse: (topic: string, search: Search, signal: AbortSignal): Promise<Browsed> =>
    call(`v1/topics/${encodeURIComponent(topic)}/messages?${queryOf({ ...search })}`, { signal }),
  redrive: (group: string, execute: boolean): Promise<RedriveResult> =>
    post(`v1/groups/${encodeURIComponent(group)}/redrive`, JSON.stringify({ execute })),
  /** `message` is JSON already, since parsing it here would round large numbers. */
  async send(topic: string, message: string): Promise<Sent> {
    const path = `v1/topics/${encodeURIComponent(topic)}/messages`;
    return (await post<{ results: [Sent] }>(path, `{"messages":[${message}]}`)).results[0];
  },
};

/** The broker has answered, and not with what was asked for. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** Whether what was asked for is gone, or is not the user's to see. */
export function isRefusal(error: unknown): boolean {
  return error instanceof ApiError && [401, 403, 404].includes(error.status);
}

/** It leaves out what is empty. */
export function queryOf(fields: Record<string, string | number | undefined>): string {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined && value !== '');
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

function poll<T>(path: string, signal: AbortSignal): Promise<T> {
  return call(path, { signal: AbortSignal.any([signal, AbortSignal.timeout(POLL_TIMEOUT_MS)]) });
}

function post<T>(path: string, body: string): Promise<T> {
  return call(path, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
}

async function call<T>(path: string, init: RequestInit): Promise<T> {
  // Not against the document's own address, which may hold a password, and `fetch` refuses that.
  const response = await fetch(new URL(path, location.origin + location.pathname), init).catch(() => {
    throw new Error(`The broker at ${location.host} does not answer.`);
  });
  if (response.ok) return response.json();
  const failure = await response.json().catch(() => undefined);
  const { status } = response;
  throw new ApiError(status, failure?.error?.message ?? `${location.host} answered with status ${status}.`);
}
