// This load generator is independent of any broker. `metaq bench` and the comparison in bench/ both use it.

export * from './fixed-rate-sender.ts';
export * from './flood.ts';
export * from './latency.ts';
export * from './payloads.ts';
export * from './received-message-tracker.ts';
