import { MetaqError } from '@metaq/common/protocol';
import type { Bookmark } from '@metaq/consumer/tail';

const EVENT_ID = /^(\d{1,16})\/(earliest|\d{1,16})\/((?:\d{1,10}-\d{1,5}:\d{1,15},)*)$/;

/** It holds the offset of every partition, so any broker can go on from it. */
export function eventIdOf({ topicId, at, offsets }: Bookmark): string {
  let id = `${topicId}/${at}/`;
  for (const [partition, offset] of offsets) id += `${partition}:${offset},`;
  return id;
}

export function bookmarkOf(eventId: string): Bookmark {
  const [, topicId, at, places] = EVENT_ID.exec(eventId) ?? [];
  if (places === undefined)
    throw new MetaqError('INVALID_OPTION', 'Last-Event-ID must be the id of an event.');
  const offsets = new Map<string, number>();
  for (const [, partition, offset] of places.matchAll(/([^:]+):(\d+),/g))
    offsets.set(partition as string, Number(offset));
  return { topicId: Number(topicId), at: at === 'earliest' ? at : Number(at), offsets };
}
