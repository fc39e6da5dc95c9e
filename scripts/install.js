// Runs before `npm test`. The tests' global setup builds, and finds or installs ZooKeeper.
import { installIfStale } from './install-if-stale.js';

installIfStale();
