import { testShortChaos } from '../support/chaos.ts';

testShortChaos("Java's client leaves a sound history in a short run of chaos", ['kafka']);
