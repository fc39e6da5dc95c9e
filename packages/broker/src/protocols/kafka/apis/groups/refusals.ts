import type { MetaqError } from '@metaq/common/protocol';
import { GroupError } from '../../../../groups/errors.ts';
import { type ErrorMapping, errorFieldsOf, KAFKA_ERRORS } from '../../errors.ts';
import type { RequestContext } from '../../handler.ts';

/** Every client answers `NOT_COORDINATOR` by looking for the coordinator and asking again. */
const MAPPING: ErrorMapping = {
  FORBIDDEN: 'GROUP_AUTHORIZATION_FAILED',
  ZOOKEEPER_UNAVAILABLE: 'NOT_COORDINATOR',
  CLOSED: 'NOT_COORDINATOR',
};

/** These reach a client as a bare code that does not say what to change, so the broker logs the reason. */
const LOGGED: readonly (MetaqError | GroupError)['code'][] = [
  'GROUP_MAX_SIZE_REACHED',
  'LIMIT_EXCEEDED',
  'BAD_REGISTRY',
  'ZOOKEEPER_REFUSED',
];

/** Returns the fields for an error that concerns a whole group. The protocol's own steps do not count as refusals. */
export function refusalOf(
  error: unknown,
  { api }: RequestContext,
): { errorCode: number; errorMessage: string } {
  const failure = error instanceof GroupError ? error : api.errors.refuse(error);
  if (LOGGED.includes(failure.code)) api.groups.logRefusal(failure);
  if (failure instanceof GroupError)
    return { errorCode: KAFKA_ERRORS[failure.code], errorMessage: failure.message };
  return errorFieldsOf(failure, MAPPING);
}
