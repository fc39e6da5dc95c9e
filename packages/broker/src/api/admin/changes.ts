import type { Request } from '../../protocols/native/request-schemas.ts';
import type { Service } from '../service.ts';
import { setDrain } from './drains.ts';
import { removeBroker, removeReplica } from './removals.ts';
import { configureTopic, deleteTopic } from './topic-changes.ts';

export type Change = Extract<
  Request,
  { type: 'configureTopic' | 'deleteTopic' | 'syncTopic' | 'setDrain' | 'removeBroker' | 'removeReplica' }
>;

/** Makes one of an operator's changes to the cluster. */
export function makeChange(service: Service, { type, request }: Change): Promise<void> {
  service.replication.checkLeading();
  switch (type) {
    case 'configureTopic':
      return configureTopic(service, request);
    case 'deleteTopic':
      return deleteTopic(service, request);
    case 'syncTopic':
      return service.listing.sync(request.topic);
    case 'setDrain':
      return setDrain(service, request);
    case 'removeBroker':
      return removeBroker(service, request);
    case 'removeReplica':
      return removeReplica(service, request);
  }
}
