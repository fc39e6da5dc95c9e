import { MetaqError } from '@metaq/common/protocol';
import type { FastifyReply } from 'fastify';
import { failureOf, statusOf } from '../http/failures.ts';
import { doc, FAILURE, listOf, optionsOf, type Schema } from '../http/schema.ts';

/** Describes the replies of a route that takes a list and returns a result or a failure for each entry. */
export function resultReplies(result: Schema): Record<string, Schema> {
  const results = listOf({ oneOf: [result, FAILURE] });
  const mixed = optionsOf({ results, ...(FAILURE.properties as object) });
  return {
    200: doc('All succeeded.', optionsOf({ results: listOf(result) }, 'results')),
    207: doc('Some succeeded.', optionsOf({ results }, 'results')),
    default: doc('None succeeded. If the entries were tried, each has its result.', {
      ...mixed,
      required: ['error'],
    }),
  };
}

/** Sets the status to 200 if all entries succeeded, 207 if some did, and an error status if none did. */
export function resultsBody(reply: FastifyReply, outcomes: readonly object[]): object {
  const failures = outcomes.filter((outcome) => outcome instanceof MetaqError);
  const [first] = failures;
  if (!first) return { results: outcomes };
  const results = outcomes.map((outcome) => (outcome instanceof MetaqError ? failureOf(outcome) : outcome));
  if (failures.length < outcomes.length) {
    reply.code(207);
    return { results };
  }
  const worst = failures.find(({ outcome }) => outcome === 'unknown') ?? first;
  reply.code(statusOf(worst));
  return { ...failureOf(worst), results };
}
