// Load that knows no particular broker. `metaq bench` and the comparison in bench/ both drive it.
export * from './arrivals.ts';
export * from './flood.ts';
export * from './latency.ts';
export * from './payloads.ts';
export * from './schedule.ts';
