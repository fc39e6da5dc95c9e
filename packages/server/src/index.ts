export { hashPassword } from '@metaq/broker';
export { type ErrorCode, type Logger, MetaqError } from '@metaq/common/protocol';
export { type BrokerSettings, type RunningBroker, type StartOptions, startBroker } from './start-broker.ts';
